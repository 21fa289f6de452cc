name: worker-gate
description: Your own worker loses nothing, wherever its handler is broken. Needs --worker.

params:
  GATE_EVIDENCE: output
  GATE_DECLARE: harness
  GATE_RESTART: signalled
  GATE_REPLICAS: 1
  GATE_TLS: false

routes:
  work:
    replicas: ${GATE_REPLICAS}
    worker:
      evidence: ${GATE_EVIDENCE}
      declare: ${GATE_DECLARE}
      restart: ${GATE_RESTART}
      tls: ${GATE_TLS}

steps:
  - gate
