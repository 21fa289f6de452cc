name: celery
description: A Celery task, fed in Celery's own envelope, loses nothing, wherever it is broken.

broker: rabbitmq

routes:
  work:
    message:
      celery: { task: deliver, args: '["{{id}}"]' }
    worker:
      command: python worker.py
      evidence: http
      # Celery makes a classic queue.
      declare: worker

steps:
  - gate
