# Any delay from 1 ms to 366 days, given in the x-delay header as with the delayed-message plugin. It needs only RabbitMQ.
apiVersion: dormouse.dev/v1alpha1
kind: DelayQueue
metadata:
  name: jobs
spec:
  rabbitmq:
    secretRef: {name: rabbitmq}
  exchange: jobs.delay
  target:
    queue: jobs
    create: true
