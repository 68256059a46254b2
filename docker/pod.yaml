# A pod's `command` replaces the image's ENTRYPOINT, so it names trainit itself.
apiVersion: v1
kind: Pod
metadata:
  name: trainit-example
spec:
  restartPolicy: Never
  # The time that the worker has to save when the pod is deleted or preempted.
  terminationGracePeriodSeconds: 120
  containers:
    - name: train
      image: trainit-example
      imagePullPolicy: IfNotPresent
      command: ["trainit", "--keep-alive", "--", "python", "/app/train.py", "--output=/output"]
      volumeMounts:
        - name: output
          mountPath: /output
  volumes:
    - name: output
      emptyDir: {}
