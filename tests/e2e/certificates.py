"""Creates certificates with the openssl program."""

import subprocess


class Authority:
    """A certificate authority with its files in `directory`. Its certificate is at `path`."""

    def __init__(self, directory, name="ca"):
        self._directory = directory
        self.path, self._key = self._create_certificate(name, ["-addext", "keyUsage=keyCertSign"])

    def issue(self, name, alt_names=None):
        """Returns the paths of a certificate and its key. `alt_names` is like "DNS:localhost"."""
        options = ["-CA", self.path, "-CAkey", self._key, "-addext", "basicConstraints=CA:FALSE"]
        if alt_names:
            options += ["-addext", f"subjectAltName={alt_names}"]
        return self._create_certificate(name, options)

    def issue_for_server(self):
        return self.issue("server", "DNS:localhost,IP:127.0.0.1")

    def _create_certificate(self, name, options):
        paths = self._directory / f"{name}.pem", self._directory / f"{name}.key"
        command = ["openssl", "req", "-x509", "-noenc", "-subj", f"/CN={name}", "-days", "2"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-out", paths[0], "-keyout", paths[1], *options]
        subprocess.run(command, check=True, capture_output=True)
        return paths
