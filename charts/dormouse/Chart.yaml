apiVersion: v2
name: dormouse
description: A Kubernetes operator that gives RabbitMQ delayed delivery and retries
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [rabbitmq, amqp, delay, retry, operator]
