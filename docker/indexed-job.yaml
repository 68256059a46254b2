# Trains on three pods. trainit gives each its RANK, WORLD_SIZE, MASTER_ADDR, TF_CONFIG and the
# rest from its index and its own DNS name, without access to the Kubernetes API.
# On a cluster that others use, take restarting-job.yaml, which adds a secret between the pods.
# Change the image, the command after "--" and the claim, then: kubectl apply -f indexed-job.yaml
apiVersion: v1
kind: Service
metadata:
  name: train-peers
spec:
  # Headless, so that each pod has a name: train-0.train-peers, train-1.train-peers, ...
  clusterIP: None
  # Pods must find each other before any of them is ready.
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
  # Equal, so that all the pods run at once.
  completions: 3
  parallelism: 3
  # A deleted pod is replaced only once it has finished saving. Without --keep-alive its script
  # must then exit with a status other than 0, or Kubernetes counts its index as complete.
  podReplacementPolicy: Failed
  template:
    spec:
      # The Service's name.
      subdomain: train-peers
      restartPolicy: Never
      # From SIGTERM until the kubelet kills the container: allow for your slowest checkpoint.
      terminationGracePeriodSeconds: 120
      containers:
        - name: train
          image: my-training-image:1.0
          # `command` replaces the image's ENTRYPOINT, so it names trainit itself.
          command: ["trainit", "--keep-alive", "--", "python", "train.py"]
          env:
            # Kubernetes tells a pod its index but not the job's size. Keep it equal to completions.
            - name: TRAINIT_NUM_NODES
              value: "3"
            # A pod has no name until it is scheduled and has an address.
            - name: TRAINIT_WAIT_PEERS
              value: 10m
            # Less than terminationGracePeriodSeconds, so that trainit outlives a worker that
            # hangs and can put the cause in the pod's status.
            - name: TRAINIT_GRACE
              value: 110s
          volumeMounts:
            - name: checkpoints
              mountPath: /checkpoints
            - name: shm
              mountPath: /dev/shm
      volumes:
        # A ReadWriteMany claim, since the pods may land on different nodes.
        - name: checkpoints
          persistentVolumeClaim:
            claimName: checkpoints
        # The default /dev/shm holds 64 MiB, too little for data loaders and NCCL.
        - name: shm
          emptyDir:
            medium: Memory
