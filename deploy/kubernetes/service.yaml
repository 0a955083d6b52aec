# Only for Prometheus. Its DNS name lists every pod, also one that is still restoring.
apiVersion: v1
kind: Service
metadata:
  name: stream-occ
  labels: &labels
    app.kubernetes.io/name: stream-occ
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: *labels
  ports:
    - name: metrics
      port: 9464
      targetPort: metrics
