# Every message published to welcome.delay reaches the queue welcome.emails two seconds later.
apiVersion: dormouse.dev/v1alpha1
kind: DelayQueue
metadata:
  name: welcome
spec:
  rabbitmq:
    secretRef: {name: rabbitmq}
  exchange: welcome.delay
  target:
    queue: welcome.emails
    create: true
  strategy: Fixed
  delay: 2s
