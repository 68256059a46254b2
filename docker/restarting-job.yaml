# Trains on three pods, and goes on after a crash, a hang or the loss of a pod. The healthy pods stay
# where they are, and only their workers start again. indexed-job.yaml explains the rest.
# Change the image, the claim and the command (see docs/recipes.md), then:
#   kubectl create secret generic train-link --from-literal=token="$(head -c 32 /dev/urandom | base64)"
#   kubectl apply -f restarting-job.yaml
apiVersion: v1
kind: Service
metadata:
  name: train-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  # Two pods must never have one index at the same time.
  podReplacementPolicy: Failed
  # Kubernetes replaces this many failed pods in all. trainit's restarts of workers don't count,
  # and nor does a pod that was preempted or evicted.
  backoffLimit: 6
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - {type: DisruptionTarget, status: "True"}
  template:
    spec:
      subdomain: train-peers
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      containers:
        - name: train
          image: my-training-image:1.0
          command: ["trainit", "--keep-alive", "--", "python", "train.py"]
          env:
            - name: TRAINIT_NUM_NODES
              value: "3"
            # How long the others wait for a pod, at the start or for its replacement.
            - name: TRAINIT_WAIT_PEERS
              value: 30m
            - name: TRAINIT_LINK_TOKEN
              valueFrom:
                secretKeyRef: {name: train-link, key: token}
          # Passes while trainit looks after the job, also during a restart or a wait for a pod.
          readinessProbe:
            exec:
              command: ["trainit", "--status"]
            periodSeconds: 5
          volumeMounts:
            - name: checkpoints
              mountPath: /checkpoints
            - name: shm
              mountPath: /dev/shm
      volumes:
        - name: checkpoints
          persistentVolumeClaim:
            claimName: checkpoints
        - name: shm
          emptyDir:
            medium: Memory
