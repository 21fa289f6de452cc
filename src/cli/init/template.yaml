# Puts your own worker under the gate. Check this file with `ackcheck validate`.
# docs/your-own-worker.md describes every key; `ackcheck schema` describes them to an editor.
name: my-worker
description: My worker loses nothing, wherever its handler is broken.

# {{brokers}}. --broker and --url beat it.
broker: {{broker}}

# Change one with --set NAME=VALUE, or a variable of the same name.
params:
  GATE_MESSAGES: 100 # with no faults, and as the broker stops
  GATE_RATE: 100/s
  GATE_PAUSE: 3s # how long the broker freezes
  GATE_SLOW: 10s # how long the slowest call takes
  GATE_RECOVERY: 15s # the longest the worker may go without progress

routes:
  work:
    # replicas: 2
    # queue: { name: orders } # if the worker cannot be told its queue

    # Each message is JSON with an `id`, unless you give your own format. For a field that is not
    # free text, use {{uuid}} or {{number}} in place of {{id}}.
    # message:
    #   body: '{"order": "{{id}}", "items": []}'
    #   headers: { content-type: application/json }

    worker:
      # The shell runs it in this file's folder, with BROKER_URL, INPUT_QUEUE and OUTPUT_QUEUE set.
      command: {{command}}
      # In place of a command:
      # compose: { service: consumer, file: compose.yaml }

      # The same values under the names that your worker reads.
      # env: { AMQP_URL: "{{BROKER_URL}}", PAYMENTS_URL: "{{STUB_URL}}" }

      # What shows that work was done: a message on OUTPUT_QUEUE with the id in its body.
      evidence: output
      # evidence: { output: results } # the same, on a queue of this name
      # evidence: http # a call to STUB_URL that carries the id
      # evidence: { log: "shipped order {{id}}" }
      # evidence: { postgres: "SELECT order_id FROM shipments" } # at DATABASE_URL

      # declare: worker # if it makes its own queues
      # dependencies: { CACHE: "127.0.0.1:6379" } # other services, to break the handler at their calls too
      # repeats: forbidden # if it is meant to be idempotent

# What must hold after each phase.
# invariants:
#   - postgres: SELECT count(*) = {{settled}} FROM shipments

steps:
  - gate # or, to leave phases out: gate: { skip: [poison] }

