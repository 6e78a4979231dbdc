# Applications for the delayed-message plugin connect to dormouse-gateway-main instead of the broker.
apiVersion: dormouse.dev/v1alpha1
kind: DelayGateway
metadata: {name: main}
spec:
  rabbitmq: {secretRef: {name: rabbitmq}}
