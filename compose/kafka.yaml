# SPDX-License-Identifier: MIT
name: handler-throws-kafka

services:
  kafka:
    image: apache/kafka:4.2.1
    ports:
      - "127.0.0.1:${BROKER_PORT:-9092}:${BROKER_PORT:-9092}"
    env_file: kafka.env
    environment:
      KAFKA_LISTENERS: PLAINTEXT://:${BROKER_PORT:-9092},CONTROLLER://127.0.0.1:${SECOND_PORT:-9093}
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://127.0.0.1:${BROKER_PORT:-9092}
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:${SECOND_PORT:-9093}
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - data:/var/lib/kafka/data
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server 127.0.0.1:${BROKER_PORT:-9092} --list
      interval: 5s
      timeout: 20s
      retries: 24

volumes:
  data:
