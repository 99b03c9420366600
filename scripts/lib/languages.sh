# shellcheck shell=bash disable=SC2154
# Builds and lints the programs in Python, Go, Java and TypeScript. Source common.sh first.

examples=$root/client/examples
nats_python_package=nats-py==2.17.0

install_nats() {
  install_go_program nats-server "$nats_server_module"
  install_go_program nats "$nats_cli_module"
}

# generate_directory OUTPUT COMMAND [SOURCE...]: runs COMMAND in OUTPUT's parent, unless OUTPUT was
# generated from the same sources. By default those are the parent's files and pubsub.proto.
generate_directory() (
  output=$1 command=$2
  cd "${output%/*}" || exit
  shift 2
  (($#)) || set -- . "$root/proto/subgate/v1/pubsub.proto"
  install_packages git
  sources=$(git ls-files --cached --others --exclude-standard "$@" | sort | xargs -d '\n' sha256sum)
  [[ -f $output/.sources && $(<"$output/.sources") == "$sources" ]] && exit
  log_step "Making ${output#"$root/"}"
  rm -rf "$output"
  sh -c "$command" >&2
  echo "$sources" >"$output/.sources"
)

build_python_examples() {
  local requirements
  mapfile -t requirements < <(grep -v '^#' "$examples/python/requirements.txt")
  install_python_packages examples "${requirements[@]}" "$nats_python_package"
  PATH=$cache/examples/bin:$PATH generate_directory "$examples/python/subgate" ./generate.sh
}

build_go_examples() {
  install_packages libprotobuf-dev protobuf-compiler
  use_go
  local module
  for module in "$examples/go" "$root/tests/benchmarks/languages/go"; do
    CGO_ENABLED=0 generate_directory "$module/bin" 'go generate && go build -o bin/ ./...'
  done
}

build_java_examples() {
  use_java
  generate_directory "$examples/java/target" 'mvn --batch-mode --quiet compile'
}

install_node_modules() {
  use_node
  generate_directory "$examples/typescript/node_modules" \
    'npm ci --ignore-scripts --no-audit --no-fund --loglevel=error' package.json package-lock.json
}

# Node.js runs the sources as they are. This makes the stubs, and checks the types.
build_typescript_examples() {
  install_packages libprotobuf-dev protobuf-compiler
  install_node_modules
  generate_directory "$examples/typescript/src/gen" 'npm run --silent generate && npm run --silent check' \
    .. "$root/proto/subgate/v1/pubsub.proto"
}

# Builds the examples and the programs of tests/benchmarks/language_rows.py.
build_examples() {
  local language
  for language in python go java typescript; do "build_${language}_examples"; done
}

# The linters, which take files. Each needs its language's examples built.

run_mypy_with_stubs() {
  MYPYPATH=$examples/python mypy --follow-imports=silent \
    --python-executable="$cache/examples/bin/python" "$@"
}

run_go_vet() { dirname "$@" | sort -u | CGO_ENABLED=0 xargs -I DIRECTORY go vet -C DIRECTORY; }

# Ignores its arguments, and checks the directories that pom.xml lists.
checkstyle() {
  # Not --quiet, which would hide the findings.
  mvn --batch-mode --no-transfer-progress -Dorg.slf4j.simpleLogger.defaultLogLevel=warn \
    --file "$examples/java" checkstyle:check
}

run_javac_lint() {
  local target=$examples/java/target
  javac -Xlint:all -Werror -cp "$target/classes:$target/lib/*" -d "$target/lint" "$@"
}

prettier() { "$examples/typescript/node_modules/.bin/prettier" --log-level=warn "$@"; }

eslint() {
  "$examples/typescript/node_modules/.bin/eslint" -c "$examples/typescript/eslint.config.js" "$@"
}
