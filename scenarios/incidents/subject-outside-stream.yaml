name: subject-outside-stream
description: A plain publish goes to a subject that the stream's wildcard does not cover.
broker: nats

incident:
  symptom: >
    The producer logs no error and the worker is idle. The stream is there, on `orders.>`, and has
    never stored any of the messages to `orders`.
  fails: [lost]
  fix:
    description: Add the subject to the stream, and wait for JetStream to confirm each publish.
    change:
      producer: null
      routes:
        sink:
          queue:
            settings: { subjects: QUEUE QUEUE.> }

producer:
  confirm: false

routes:
  sink:
    queue:
      settings: { subjects: QUEUE.> }

steps:
  - connect
  - start_workers
  - publish: { to: sink, count: 100 }
  - drain: { stall: 3s }
  - check: { lost: 0 }
