# shellcheck shell=bash
# Sourced by the scripts that start servers. They listen on free loopback ports, and are stopped by their IDs.
# shellcheck source=localstack/tools.sh
. "$(dirname "${BASH_SOURCE[0]}")/tools.sh"

free_port() { python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'; }

# Keeps every client away from real accounts, clusters and collectors, and from the instance metadata address.
use_dummy_keys() {
  local name
  for name in "${!AWS_@}" "${!OTEL_@}" "${!MAYFLOW_@}"; do
    [ "$name" = MAYFLOW_TOOLS ] || unset "$name"
  done
  export AWS_ACCESS_KEY_ID=testtest AWS_SECRET_ACCESS_KEY=testtest AWS_REGION=us-east-1 AWS_DEFAULT_REGION=us-east-1
  export AWS_EC2_METADATA_DISABLED=true AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
}

# started ID: when that process began, which tells it from a later one with the same ID.
started() {
  if [ -d /proc/self ]; then
    sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | cut -d ' ' -f 20
  else
    LC_ALL=C TZ=UTC ps -o lstart= -p "$1"
  fi
}

# background FOLDER NAME COMMAND...: starts a server in its own process group, with its log and its ID in FOLDER.
background() {
  mkdir -p "$1"
  set -m
  "${@:3}" </dev/null >"$1/$2.log" 2>&1 &
  echo $! >"$1/$2.pid"
  started $! >"$1/$2.started" || true
  disown
  set +m
}

# is_running FOLDER NAME
is_running() { [ -s "$1/$2.started" ] && [ "$(started "$(cat "$1/$2.pid")")" = "$(cat "$1/$2.started")" ]; }

has_docker() { have docker && docker compose version >/dev/null 2>&1 && docker info >/dev/null 2>&1; }

# compose ARGUMENT...: each port has a project of its own, so a test never stops someone's stack.
compose() { docker compose -p "mayflow-$LOCALSTACK_PORT" -f "$ROOT/localstack/compose.yaml" "$@"; }

# stop_all FOLDER: stops what `background` started there.
stop_all() {
  local file group
  for file in "$1"/*.pid; do
    is_running "$1" "$(basename "$file" .pid)" || continue
    group=$(cat "$file")
    kill -TERM -- "-$group" 2>/dev/null || true
    for _ in {1..50}; do
      kill -0 "$group" 2>/dev/null || break
      sleep 0.1
    done
    kill -KILL -- "-$group" 2>/dev/null || true
  done
  rm -f "$1"/*.pid "$1"/*.started
}

# await SECONDS WHAT COMMAND...: repeats the command until it succeeds.
await() {
  local deadline=$((SECONDS + $1))
  until "${@:3}"; do
    [ "$SECONDS" -lt "$deadline" ] || die "gave up waiting for $2"
    sleep 0.5
  done
}

# make_bucket ENDPOINT NAME LOG: waits for the server, and shows its log if it never comes up.
make_bucket() {
  for _ in {1..600}; do
    curl -sf -o /dev/null -X PUT --aws-sigv4 "aws:amz:$AWS_REGION:s3" --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
      -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$1/$2" && return
    sleep 0.2
  done
  tail -n 40 "$3" >&2
  die "no S3 server answered at $1"
}

# start_ministack FOLDER PORT: to let it run the NATS service of network.yaml, export NATS_PORT and NATS_MONITOR_PORT.
start_ministack() {
  need ministack-python
  background "$1" s3 env BIND_HOST=127.0.0.1 GATEWAY_PORT="$2" SFTP_ENABLED=0 IOT_MTLS_ENABLED=0 \
    DOCKER_HOST="unix://$1/none.sock" AWS_ENDPOINT_URL="http://127.0.0.1:$2" ministack-python -B "$ROOT/localstack/run_ministack.py"
}

# start_minio FOLDER PORT
start_minio() {
  need minio
  # With a key of its own, it serves requests for encryption.
  background "$1" s3 env MINIO_KMS_SECRET_KEY="test-key:$(head -c 32 /dev/urandom | base64)" MINIO_UPDATE=off MINIO_BROWSER=off MINIO_ROOT_USER="$AWS_ACCESS_KEY_ID" \
    MINIO_ROOT_PASSWORD="$AWS_SECRET_ACCESS_KEY" minio server "$1/minio" --address "127.0.0.1:$2"
}

# copy_terraform FOLDER PORT: readies a copy of the Terraform module, in FOLDER/terraform, for the emulator at PORT.
copy_terraform() {
  local relay
  use_tofu "$1"
  cp -r "$ROOT/infra/terraform" "$1"
  # The provider reads a bucket's tags from a host with the account's ID in front, which does not resolve.
  relay=$(free_port)
  background "$1" relay python3 "$ROOT/localstack/relay.py" "$relay" "$2"
  printf 'provider "aws" {\n  s3_use_path_style = true\n  http_proxy = "http://127.0.0.1:%s"\n}\n' "$relay" >"$1/terraform/emulator.tf"
  tofu -chdir="$1/terraform" init -no-color >"$1/tofu.log"
}

# start_s3 FOLDER BUCKET: starts MinIO, or else MiniStack, and sets S3_ENDPOINT.
start_s3() {
  local port
  port=$(free_port)
  S3_ENDPOINT=http://127.0.0.1:$port
  if have minio || install_tool minio; then
    start_minio "$1" "$port"
  else
    echo "MinIO cannot be installed here, so using MiniStack's S3" >&2
    start_ministack "$1" "$port"
  fi
  make_bucket "$S3_ENDPOINT" "$2" "$1/s3.log"
}
