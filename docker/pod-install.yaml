# An init container brings trainit to an image that was built without it.
apiVersion: v1
kind: Pod
metadata:
  name: trainit-install-example
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 120
  initContainers:
    - name: install-trainit
      image: trainit
      imagePullPolicy: IfNotPresent
      command: ["/trainit", "--install", "/opt/trainit"]
      volumeMounts:
        - name: trainit
          mountPath: /opt/trainit
  containers:
    - name: train
      image: tensorflow/tensorflow
      command: ["/opt/trainit/trainit", "--keep-alive", "--"]
      args:
        - python
        - -c
        - |
          import tensorflow as tf
          slope = tf.Variable(0.0)
          for _ in range(50):
              with tf.GradientTape() as tape:
                  loss = tf.square(slope - 3)
              slope.assign_sub(0.1 * tape.gradient(loss, slope))
          print(f"slope {float(slope):.1f}")
      volumeMounts:
        - name: trainit
          mountPath: /opt/trainit
          readOnly: true
  volumes:
    - name: trainit
      emptyDir: {}
