# From the project's root:
#   docker build -f infra/Dockerfile -t mayflow .
#   docker build -f infra/Dockerfile -t mayflow-python --target python .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin mayflow

# For Streaming jobs in Python. It also works as a Lambda image: with no command, mayflow serves as a function there.
FROM python:3.13-slim-bookworm AS python
COPY --from=build /source/target/release/mayflow /usr/local/bin/
USER 65534:65534
ENTRYPOINT ["mayflow"]

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/mayflow /usr/local/bin/
USER 65534:65534
ENTRYPOINT ["mayflow"]
