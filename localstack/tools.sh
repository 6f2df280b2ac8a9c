# shellcheck shell=bash
# Sourced by the project's scripts. Finds programs on PATH, and installs the missing ones under .tools/ without
# Docker. Only Chromium, buildah and debootstrap need root.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TOOLS=${MAYFLOW_TOOLS:-$ROOT/.tools}
DUCKDB=duckdb==2.0.1
mkdir -p "$TOOLS/bin"
export PATH=$PATH:$TOOLS/bin

die() {
  echo "error: $*" >&2
  exit 1
}

step() { echo "== $*" >&2; }

have() { command -v "$1" >/dev/null; }

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi >&2; }

# unpack_debian PACKAGE: unpacks the package without installing it, so no service starts.
unpack_debian() {
  have apt-get || return 1
  local folder=$TOOLS/$1
  local apt=(apt-get -qq -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder/cache" -o "APT::Sandbox::User=$(id -un)")
  mkdir -p "$folder/lists/partial" "$folder/cache"
  (cd "$folder" && "${apt[@]}" update && "${apt[@]}" download "$1" && dpkg-deb -x ./*.deb .) >&2 || return 1
  rm -r "$folder/lists" "$folder/cache" "$folder"/*.deb
}

# from_debian PACKAGE PROGRAM
from_debian() { unpack_debian "$1" && ln -sf "$(find "$TOOLS/$1/usr" -type f -path "*bin/$2")" "$TOOLS/bin/$2"; }

# install_debian PACKAGE...: for programs that work only where their package puts them.
install_debian() { as_root apt-get -qq update && as_root apt-get -qq install -y --no-install-recommends "$@"; }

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

# python_with NAME REQUIREMENT...: a Python, called NAME, that has those libraries.
python_with() {
  [ "$(cat "$TOOLS/$1/requirements" 2>/dev/null)" != "$*" ] || return 0
  from_pypi "$@" || return 1
  # Through a link, Python would not find its environment.
  rm "$TOOLS/bin/$1"
  printf '#!/bin/sh\nexec "%s" "$@"\n' "$TOOLS/$1/bin/python" >"$TOOLS/bin/$1"
  chmod +x "$TOOLS/bin/$1"
  echo "$*" >"$TOOLS/$1/requirements"
}

# shifted-clock OFFSET COMMAND...: runs a command whose time of day is off by OFFSET, such as -5m. Its timers are true.
install_shifted_clock() {
  unpack_debian libfaketime || return 1
  cat >"$TOOLS/bin/shifted-clock" <<END
#!/bin/sh
export FAKETIME="\$1" DONT_FAKE_MONOTONIC=1 LD_PRELOAD="$(find "$TOOLS/libfaketime" -name libfaketimeMT.so.1)"
shift
exec "\$@"
END
  chmod +x "$TOOLS/bin/shifted-clock"
}

install_tool() {
  case $1 in
    nats-server) from_debian nats-server nats-server || from_conda nats-server nats-server ;;
    minio) from_conda minio minio-server ;;
    ministack-python) python_with "$1" ministack==1.5.33 ;;
    shellcheck) from_conda shellcheck shellcheck || from_debian shellcheck shellcheck ;;
    actionlint) from_conda actionlint actionlint ;;
    aws) from_pypi aws awscli ;;
    tofu) from_conda tofu opentofu terraform-provider-aws ;;
    docker-compose) conda_env compose docker-compose && ln -sf "$(find "$TOOLS/compose" -type f -name docker-compose | head -n 1)" "$TOOLS/bin/" ;;
    bwrap) from_debian bubblewrap bwrap || from_conda bwrap bubblewrap ;;
    shifted-clock) install_shifted_clock ;;
    etcd) from_conda etcd etcd ;;
    kube-apiserver) from_conda kube-apiserver kubernetes-server ;;
    kubectl) from_conda kubectl kubernetes-client ;;
    chromium | buildah | debootstrap) install_debian "$1" ;;
    data-python) python_with "$1" "$DUCKDB" pyarrow==27.0.0 deltalake==1.7.0 fastavro==1.14.0 cramjam==2.15.1 pytz ;;
    sdk-python)
      python_with "$1" cloudpickle packaging tomli uv pytest pytest-xdist pyarrow==27.0.0 fastavro==1.14.0 ipykernel nbclient \
        playwright mrjob setuptools numpy "$DUCKDB" polars==2.2.0 pandas==3.1.2 \
        'deltalake==1.7.*' 'pyiceberg[pyiceberg-core,sql-sqlite]==0.12.*' boto3 coverage onnx onnxruntime 'tokenizers==1.*'
      ;;
    client-python) python_with "$1" cloudpickle packaging tomli uv ;;
    deployment-python) python_with "$1" boto3 'boto3-stubs[iam,s3,sts]' PyYAML types-PyYAML ;;
    localstack-python)
      have "$1" && return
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
    # A Python that was installed here may lack a library that has been listed since.
    have "$program" && [[ $(command -v "$program") != "$TOOLS"/bin/*-python ]] && continue
    have "$program" || echo "installing $program under $TOOLS" >&2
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

# use_mayflow: builds the debug binary and exports its path as MAYFLOW, unless that names one already.
use_mayflow() {
  if [ -z "${MAYFLOW:-}" ]; then
    # The same targets as the tests build, so that nothing is compiled twice.
    cargo build --locked --workspace --all-targets
    MAYFLOW=${CARGO_TARGET_DIR:-$ROOT/target}/debug/mayflow
  fi
  MAYFLOW=$(realpath "$MAYFLOW")
  export MAYFLOW
}

# install_wheel FOLDER: builds the wheel, and installs it in a new environment, FOLDER/venv. PROFILE=dev builds faster.
install_wheel() {
  [ -x "$TOOLS/maturin/bin/maturin" ] || PYTHON=python3 install_tool maturin
  (cd "$ROOT" && "$TOOLS/maturin/bin/maturin" build --quiet --profile "${PROFILE:-release}" --out "$1/wheel" >&2)
  # A system's own Python may have no pip to put in the environment.
  "${PYTHON:-python3}" -m venv --without-pip "$1/venv"
  "$TOOLS/maturin/bin/pip" --python "$1/venv/bin/python" install -q --disable-pip-version-check "$1"/wheel/*.whl >&2
}
