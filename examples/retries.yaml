# A message that a consumer of the queue webhooks rejects comes back after 500 ms, then after 2 s, and then goes to webhooks.dlq.
apiVersion: dormouse.dev/v1alpha1
kind: DeadLetterPolicy
metadata:
  name: webhooks
spec:
  rabbitmq:
    secretRef: {name: rabbitmq}
  queues: [webhooks]
  retry:
    delays: [500ms, 2s]
