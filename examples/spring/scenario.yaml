# Build the service first: mvn package
name: spring
description: A Spring AMQP listener, fed and read through its own exchanges, loses nothing.
broker: rabbitmq

routes:
  work:
    queue: { name: invoices }
    message:
      via: { exchange: sales, key: sale.closed }
      body: '{"saleId": "{{uuid}}"}'
      headers: { content-type: application/json }
    worker:
      command: java -XX:TieredStopAtLevel=1 -jar target/invoices.jar
      env: { SPRING_RABBITMQ_ADDRESSES: "{{BROKER_URL}}" }
      declare: worker
      evidence: { output: { exchange: billing, key: "invoice.*" } }

steps:
  - gate
