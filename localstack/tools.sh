# shellcheck shell=bash
# Sourced by the project's scripts. Finds programs on PATH, and installs the missing ones under .tools/ without
# Docker or, Chromium aside, root.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TOOLS=${MAYFLOW_TOOLS:-$ROOT/.tools}
DUCKDB=duckdb==2.0.1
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
      from_pypi "$1" "$DUCKDB" && rm "$TOOLS/bin/$1" &&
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
