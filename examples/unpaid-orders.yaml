# Closes an order that is still unpaid after 30 minutes.
#
# When an order is placed, publish its id to orders.close.delay. The consumer of orders.close looks the order up. It closes
# it if it is unpaid and acknowledges either way, so a duplicate does no harm. If it cannot tell, it rejects the message.
apiVersion: dormouse.dev/v1alpha1
kind: DelayQueue
metadata:
  name: unpaid-orders
spec:
  rabbitmq:
    secretRef: {name: rabbitmq}
  exchange: orders.close.delay
  target:
    queue: orders.close
    create: true
  strategy: Fixed
  delay: 30m
---
apiVersion: dormouse.dev/v1alpha1
kind: DeadLetterPolicy
metadata:
  name: unpaid-orders
spec:
  rabbitmq:
    secretRef: {name: rabbitmq}
  queues: [orders.close]
  retry:
    delays: [10s, 1m, 10m]
  deliveryLimit: 20
