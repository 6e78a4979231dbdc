# The publisher picks a tier with the x-delay header, in milliseconds: 1000, 5000, 60000, or 0 for now.
apiVersion: dormouse.dev/v1alpha1
kind: DelayQueue
metadata:
  name: webhooks
spec:
  rabbitmq:
    secretRef: {name: rabbitmq}
  exchange: webhooks.delay
  target:
    queue: webhooks
    create: true
  strategy: Tiers
  tiers: [1s, 5s, 1m]
