#include "tests/benchmarks/driver/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "tests/benchmarks/driver/connection.h"

namespace subgate::bench {
namespace {

void CheckTls(bool ok) {
  if (!ok) Fail(std::string("TLS failed: ") + ERR_error_string(ERR_get_error(), nullptr));
}

SSL* NewSession(const std::string& ca_file) {
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_client_method()),
                                                                  SSL_CTX_free);
  CheckTls(context != nullptr && SSL_CTX_load_verify_file(context.get(), ca_file.c_str()) == 1);
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  return SSL_new(context.get());
}

}  // namespace

Tls::Tls(int fd, const std::string& ca_file) : session_(NewSession(ca_file), SSL_free) {
  SSL* const ssl = session_.get();
  CheckTls(ssl != nullptr && SSL_set1_host(ssl, "127.0.0.1") == 1 && SSL_set_fd(ssl, fd) == 1 &&
           SSL_connect(ssl) == 1);
  SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
}

std::string_view Tls::Encrypt(std::string_view plain) {
  const std::lock_guard lock(mutex_);
  size_t size = 0;
  CheckTls(SSL_write_ex(session_.get(), plain.data(), plain.size(), &size) == 1);
  BIO* const output = SSL_get_wbio(session_.get());
  encrypted_.resize(BIO_ctrl_pending(output));
  CheckTls(BIO_read_ex(output, encrypted_.data(), encrypted_.size(), &size) == 1);
  return encrypted_;
}

size_t Tls::Decrypt(char* bytes, size_t size) {
  const std::lock_guard lock(mutex_);
  SSL* const ssl = session_.get();
  size_t count = 0;
  CheckTls(BIO_write_ex(SSL_get_rbio(ssl), bytes, size, &count) == 1);
  size_t total = 0;
  while (SSL_read_ex(ssl, bytes + total, size + kMaxRecordSize - total, &count) == 1)
    total += count;
  CheckTls(SSL_get_error(ssl, 0) == SSL_ERROR_WANT_READ);
  return total;
}

}  // namespace subgate::bench
