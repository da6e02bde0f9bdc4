terminal:
  backend: docker
  docker_image: debian:bookworm-slim
  docker_env: { GREETING: hello }
  docker_network: false
  # Nothing is left when the program ends.
  docker_persist_across_processes: false
  container_persistent: false
