# shellcheck shell=bash
# Sourced by the project's scripts. Finds programs on PATH, installs the missing ones under .tools/ without
# Docker or, Chromium aside, root, and starts servers on free loopback ports.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TOOLS=${MAYFLOW_TOOLS:-$ROOT/.tools}
mkdir -p "$TOOLS/bin"
export PATH=$PATH:$TOOLS/bin

die() {
  echo "error: $*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi >&2; }

# from_debian PACKAGE PROGRAM: unpacks the package without installing it, so no service starts.
from_debian() {
  have apt-get || return 1
  local folder=$TOOLS/$1
  local apt=(apt-get -qq -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder/cache" -o "APT::Sandbox::User=$(id -un)")
  mkdir -p "$folder/lists/partial" "$folder/cache"
  (cd "$folder" && "${apt[@]}" update && "${apt[@]}" download "$1" && dpkg-deb -x ./*.deb .) >&2 || return 1
  rm -r "$folder/lists" "$folder/cache" "$folder"/*.deb
  ln -sf "$(find "$folder/usr" -type f -path "*bin/$2")" "$TOOLS/bin/$2"
}

# conda_env NAME PACKAGE...
conda_env() {
  local installer
  installer=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  [ -d "$TOOLS/$1/bin" ] || "$installer" create -q -y -p "$TOOLS/$1" --override-channels -c conda-forge "${@:2}" >&2
}

# from_conda PROGRAM PACKAGE...
from_conda() { conda_env "$1" "${@:2}" && ln -sf "$TOOLS/$1/bin/$1" "$TOOLS/bin/$1"; }

# from_pypi PROGRAM REQUIREMENT...
from_pypi() {
  "${PYTHON:-python3}" -m venv "$TOOLS/$1" && "$TOOLS/$1/bin/pip" install -q --disable-pip-version-check "${@:2}" >&2 &&
    ln -sf "$TOOLS/$1/bin/$1" "$TOOLS/bin/$1"
}

install_tool() {
  case $1 in
    nats-server) from_debian nats-server nats-server || from_conda nats-server nats-server ;;
    minio) from_conda minio minio-server ;;
    ministack) from_pypi ministack ministack==1.5.33 ;;
    shellcheck) from_conda shellcheck shellcheck || from_debian shellcheck shellcheck ;;
    aws) from_pypi aws awscli ;;
    tofu) from_conda tofu opentofu terraform-provider-aws ;;
    docker-compose) conda_env compose docker-compose && ln -sf "$(find "$TOOLS/compose" -type f -name docker-compose | head -n 1)" "$TOOLS/bin/" ;;
    chromium) as_root apt-get -qq update && as_root apt-get -qq install -y --no-install-recommends chromium ;;
    duckdb-python)
      from_pypi "$1" duckdb==2.0.1 && rm "$TOOLS/bin/$1" &&
        printf '#!/bin/sh\nexec "%s" "$@"\n' "$TOOLS/$1/bin/python" >"$TOOLS/bin/$1" && chmod +x "$TOOLS/bin/$1"
      ;;
    localstack-python)
      conda_env localstack python=3.13 pip && "$TOOLS/localstack/bin/pip" install -q --root-user-action ignore \
        'localstack-core[runtime]==4.14.0' 'cbor2<6' pyopenssl==25.3.0 'localstack-twisted<26' >&2 &&
        ln -sf "$TOOLS/localstack/bin/python" "$TOOLS/bin/$1"
      ;;
    *) from_pypi "$1" "$1" ;;
  esac
}

# need PROGRAM...
need() {
  local program
  for program; do
    have "$program" && continue
    echo "installing $program under $TOOLS" >&2
    install_tool "$program" || die "cannot install $program. Put it on PATH and run this again"
  done
}

free_port() { python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'; }

# Keeps every AWS client away from real accounts and from the instance metadata address.
use_dummy_keys() {
  unset AWS_PROFILE AWS_SESSION_TOKEN AWS_ENDPOINT_URL AWS_ENDPOINT_URL_S3 MAYFLOW_STORE MAYFLOW_NATS MAYFLOW_S3_ENDPOINT
  export AWS_ACCESS_KEY_ID=testtest AWS_SECRET_ACCESS_KEY=testtest AWS_REGION=us-east-1 AWS_DEFAULT_REGION=us-east-1
  export AWS_EC2_METADATA_DISABLED=true AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
}

# background FOLDER NAME COMMAND...: starts a server in its own process group, with its log and its ID in FOLDER.
background() {
  mkdir -p "$1"
  set -m
  "${@:3}" </dev/null >"$1/$2.log" 2>&1 &
  echo $! >"$1/$2.pid"
  disown
  set +m
}

# is_running FOLDER NAME
is_running() { [ -f "$1/$2.pid" ] && kill -0 "$(cat "$1/$2.pid")" 2>/dev/null; }

has_docker() { have docker && docker compose version >/dev/null 2>&1 && docker info >/dev/null 2>&1; }

# stop_all FOLDER: stops what `background` started there.
stop_all() {
  local file group
  for file in "$1"/*.pid; do
    [ -f "$file" ] || continue
    group=$(cat "$file")
    kill -TERM -- "-$group" 2>/dev/null || true
    for _ in {1..50}; do
      kill -0 "$group" 2>/dev/null || break
      sleep 0.1
    done
    kill -KILL -- "-$group" 2>/dev/null || true
    rm "$file"
  done
}

# await SECONDS WHAT COMMAND...: repeats the command until it succeeds.
await() {
  local deadline=$((SECONDS + $1))
  until "${@:3}"; do
    [ "$SECONDS" -lt "$deadline" ] || die "gave up waiting for $2"
    sleep 0.5
  done
}

# use_tofu FOLDER: lets `tofu` find its provider with no registry, if that came with it.
use_tofu() {
  need tofu
  [ -d "$TOOLS/tofu/plugins" ] || return 0
  export TF_CLI_CONFIG_FILE=$1/tofurc
  printf 'provider_installation {\n  filesystem_mirror { path = "%s" }\n}\n' "$1/mirror" >"$TF_CLI_CONFIG_FILE"
  # The package files the provider under Terraform's name for it, and OpenTofu looks under its own.
  local host
  host=$(tofu -chdir="$ROOT/infra/terraform" providers | sed -n 's/.*provider\[\([^/]*\).*/\1/p')
  mkdir -p "$1/mirror/$host/hashicorp/aws"
  cp -rs "$TOOLS"/tofu/plugins/*/hashicorp/aws/* "$1/mirror/$host/hashicorp/aws"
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

# start_ministack FOLDER PORT
start_ministack() {
  need ministack
  background "$1" s3 env BIND_HOST=127.0.0.1 GATEWAY_PORT="$2" SFTP_ENABLED=0 IOT_MTLS_ENABLED=0 \
    DOCKER_HOST="unix://$1/none.sock" AWS_ENDPOINT_URL="http://127.0.0.1:$2" ministack
}

# start_s3 FOLDER BUCKET: starts MinIO, or else MiniStack, and sets S3_ENDPOINT.
start_s3() {
  local port
  port=$(free_port)
  S3_ENDPOINT=http://127.0.0.1:$port
  if have minio || install_tool minio; then
    background "$1" s3 env MINIO_UPDATE=off MINIO_BROWSER=off MINIO_ROOT_USER="$AWS_ACCESS_KEY_ID" \
      MINIO_ROOT_PASSWORD="$AWS_SECRET_ACCESS_KEY" minio server "$1/minio" --address "127.0.0.1:$port"
  else
    echo "MinIO cannot be installed here, so using MiniStack's S3" >&2
    start_ministack "$1" "$port"
  fi
  make_bucket "$S3_ENDPOINT" "$2" "$1/s3.log"
}
