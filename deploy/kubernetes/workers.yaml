# One Deployment for each agent, so that each scales by itself. KEDA sets their replicas.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker-triage
spec:
  selector:
    matchLabels: {role: worker, agent: triage}
  template:
    metadata:
      labels: {role: worker, agent: triage}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      terminationGracePeriodSeconds: 330 # longer than --drain
      containers:
        - name: retinue
          args: [worker, app, --agents, triage, --drain, "300", --monitor, "0.0.0.0:9464"]
          ports: [{name: http, containerPort: 9464}]
          env:
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: {name: retinue, key: OPENAI_API_KEY}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker-refunds
spec:
  selector:
    matchLabels: {role: worker, agent: refunds}
  template:
    metadata:
      labels: {role: worker, agent: refunds}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      terminationGracePeriodSeconds: 330 # longer than --drain
      containers:
        - name: retinue
          args: [worker, app, --agents, refunds, --drain, "300", --monitor, "0.0.0.0:9464"]
          ports: [{name: http, containerPort: 9464}]
          env:
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: {name: retinue, key: OPENAI_API_KEY}
