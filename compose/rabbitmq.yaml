# SPDX-License-Identifier: MIT
# RabbitMQ runs on its default settings, in Docker and as a local process.
name: handler-throws-rabbitmq

services:
  rabbitmq:
    image: rabbitmq:4.2.5-management
    hostname: rabbitmq # Its data is filed under this name.
    ports:
      - "127.0.0.1:${BROKER_PORT:-5672}:5672"
      - "127.0.0.1:${SECOND_PORT:-15672}:15672"
    volumes:
      - data:/var/lib/rabbitmq
    healthcheck:
      # Not rabbitmq-diagnostics: run as root, it can write a cookie file that
      # the server is then unable to read.
      test: ["CMD", "bash", "-c", "</dev/tcp/127.0.0.1/5672"]
      interval: 2s
      timeout: 5s
      retries: 60

volumes:
  data:
