# Scales the Deployment shop-worker with KEDA. It asks for a pod for every 16 jobs that run or could start.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: shop-worker}
spec:
  scaleTargetRef: {name: shop-worker}
  minReplicaCount: 1  # Workers also fire schedules, retries and delayed jobs.
  maxReplicaCount: 20
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: |
          (sum(max by (queue, task) (treadle_backlog_jobs)) or vector(0)) + max(treadle_slots{state="busy"})
        threshold: "16"  # --processes times --concurrency
        ignoreNullValues: "false"  # Without metrics, it keeps the pods that it has.
