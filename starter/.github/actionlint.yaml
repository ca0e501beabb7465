self-hosted-runner:
  labels: [alif-e8]
