name: trimmed-backlog
description: Every publish trims the stream to a length, and the workers fall behind by more.
broker: redis

incident:
  symptom: >
    While the workers were down the backlog stopped growing. Every publish was confirmed, and the
    oldest messages were never worked on.
  fails: [policy, lost]
  fix:
    description: Leave MAXLEN out, and trim only up to the oldest entry that is still unacked.
    change:
      routes:
        sink:
          queue: null

routes:
  sink:
    queue:
      settings: { maxlen: "100" }

steps:
  - connect
  - policy
  - publish: { to: sink, count: 300 }
  - start_workers
  - drain: { stall: 3s }
  - check: { lost: 0 }
