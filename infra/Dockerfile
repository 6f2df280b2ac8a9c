# From the project's root:
#   docker build -f infra/Dockerfile -t mayflow .
#   docker build -f infra/Dockerfile -t mayflow-python --target python .
#
# PID 1 must reap what tasks orphan, so it is an init. With --single-child, dumb-init signals only mayflow, which lets
# tasks finish while a worker drains, and it calls neither setsid nor setpgid, which a sandbox may refuse.

# A script's version must equal this.
ARG PYTHON_VERSION=3.13

FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends dumb-init
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin mayflow

# For jobs in Python. It also works as a Lambda image: with no command, mayflow serves as a function there.
FROM python:${PYTHON_VERSION}-slim-bookworm AS python
COPY --from=build /usr/bin/dumb-init /source/target/release/mayflow /usr/local/bin/
USER 65534:65534
ENTRYPOINT ["/usr/local/bin/dumb-init", "--single-child", "--", "/usr/local/bin/mayflow"]

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/bin/dumb-init /source/target/release/mayflow /usr/local/bin/
USER 65534:65534
ENTRYPOINT ["/usr/local/bin/dumb-init", "--single-child", "--", "/usr/local/bin/mayflow"]
