# The guide's image: PyTorch, with a worker for each GPU. Build docker/Dockerfile first, then:
#   docker build -f docker/ddp.Dockerfile -t ddp-example docker
ARG BASE_IMAGE=pytorch/pytorch
ARG TRAINIT_IMAGE=trainit

FROM ${TRAINIT_IMAGE} AS trainit-binary

FROM ${BASE_IMAGE}
COPY --from=trainit-binary /trainit /usr/local/bin/trainit
COPY ddp.py /app/
ENTRYPOINT ["trainit"]
ENV TRAINIT_NPROC=gpu
ENV TRAINIT_KEEP_ALIVE=1
ENV TRAINIT_COMMAND="python /app/ddp.py"
