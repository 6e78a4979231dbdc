# Any delay, and a message that has an x-delay-id can be replaced or cancelled while it waits.
apiVersion: dormouse.dev/v1alpha1
kind: DelayQueue
metadata:
  name: reminders
spec:
  rabbitmq:
    secretRef: {name: rabbitmq}
  exchange: reminders.delay
  target:
    queue: reminders
    create: true
  strategy: Redis
  redis:
    secretRef: {name: redis}
