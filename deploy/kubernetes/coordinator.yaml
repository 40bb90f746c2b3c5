apiVersion: apps/v1
kind: Deployment
metadata:
  name: coordinator
spec:
  replicas: 2
  selector:
    matchLabels: {role: coordinator}
  template:
    metadata:
      labels: {role: coordinator}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      terminationGracePeriodSeconds: 330 # longer than --drain
      containers:
        - name: retinue
          args: [coordinator, app, --drain, "300", --monitor, "0.0.0.0:9464"]
          ports: [{name: http, containerPort: 9464}]
          env:
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: {name: retinue, key: OPENAI_API_KEY}
