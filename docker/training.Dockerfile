# A training image with trainit as PID 1. Build docker/Dockerfile first, then:
#   docker build -f docker/training.Dockerfile -t trainit-example docker
#   docker run trainit-example
ARG BASE_IMAGE=tensorflow/tensorflow
ARG TRAINIT_IMAGE=trainit

FROM ${TRAINIT_IMAGE} AS trainit-binary

FROM ${BASE_IMAGE}
COPY --from=trainit-binary /trainit /usr/local/bin/trainit
COPY train.py /app/
ENTRYPOINT ["trainit"]
# Arguments to `docker run` replace CMD, and so does SageMaker: there, set TRAINIT_KEEP_ALIVE=1.
CMD ["--keep-alive"]
ENV TRAINIT_COMMAND="python /app/train.py"
