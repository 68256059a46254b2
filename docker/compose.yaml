# Three containers train together, and start again after a crash or a hang.
# Each finds its own name in TRAINIT_HOSTS.
#   docker compose -f docker/compose.yaml up
x-node: &node
  image: trainit-example
  environment:
    TRAINIT_KEEP_ALIVE: "1"
    TRAINIT_HOSTS: node[1-3]
    TRAINIT_WAIT_PEERS: 2m
  # The time that a worker has to save after `docker compose stop`.
  stop_grace_period: 30s

services:
  node1:
    <<: *node
    hostname: node1
  node2:
    <<: *node
    hostname: node2
  node3:
    <<: *node
    hostname: node3
