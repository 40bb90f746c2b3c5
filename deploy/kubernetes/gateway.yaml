apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 2
  selector:
    matchLabels: {role: gateway}
  template:
    metadata:
      labels: {role: gateway}
    spec:
      terminationGracePeriodSeconds: 30
      containers:
        - name: retinue
          args: [serve, --host, 0.0.0.0, --port, "8000"]
          ports: [{name: http, containerPort: 8000}]
          env:
            - name: RETINUE_API_TOKEN
              valueFrom:
                secretKeyRef: {name: retinue, key: RETINUE_API_TOKEN}
          lifecycle:
            preStop:
              sleep: {seconds: 5} # until the Service has stopped sending requests here
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: {role: gateway}
  ports: [{name: http, port: 80, targetPort: http}]
