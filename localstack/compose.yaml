services:
  localstack:
    # The last release that needs no account.
    image: localstack/localstack:4.14.0
    ports: ["127.0.0.1:${LOCALSTACK_PORT:-4566}:4566"]
    environment:
      DISABLE_EVENTS: "1"
  nats:
    image: nats:2.11-alpine
    ports: ["127.0.0.1:${NATS_PORT:-4222}:4222"]
