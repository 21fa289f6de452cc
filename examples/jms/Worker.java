import jakarta.jms.Connection;
import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.HttpURLConnection;
import java.net.URI;
import java.nio.charset.StandardCharsets;

/**
 * A JMS consumer that calls a service and sends a result, in a transacted session.
 *
 * <p>CLIENT is core (the default), openwire or amqp. DEFECT is commit-early, swallow-errors or
 * auto-acknowledge.
 */
public class Worker {
  static final String DEFECT = System.getenv().getOrDefault("DEFECT", "");

  static ConnectionFactory factory(boolean failsOver) {
    String address = System.getenv("BROKER_HOST") + ":" + System.getenv("BROKER_PORT");
    String tcp = "tcp://" + address;
    String amqp = "amqp://" + address;
    return switch (System.getenv().getOrDefault("CLIENT", "core")) {
      case "core" ->
          new org.apache.activemq.artemis.jms.client.ActiveMQConnectionFactory(
              failsOver ? tcp + "?reconnectAttempts=-1&retryInterval=200" : tcp);
      case "openwire" ->
          new org.apache.activemq.ActiveMQConnectionFactory(failsOver ? "failover:(" + tcp + ")" : tcp);
      case "amqp" -> new org.apache.qpid.jms.JmsConnectionFactory(failsOver ? "failover:(" + amqp + ")" : amqp);
      default -> throw new IllegalArgumentException("CLIENT must be core, openwire or amqp");
    };
  }

  public static void main(String[] arguments) throws InterruptedException {
    ConnectionFactory factory = factory(false);
    String user = System.getenv("BROKER_USER");
    while (true) {
      try (Connection connection = factory.createConnection(user, System.getenv("BROKER_PASSWORD"))) {
        consume(connection);
      } catch (JMSException error) {
        System.err.println("reconnecting: " + error);
      }
      Thread.sleep(200);
    }
  }

  static void consume(Connection connection) throws JMSException {
    // Under AUTO_ACKNOWLEDGE, receive() acks a message before it returns it.
    boolean transacted = !DEFECT.equals("auto-acknowledge");
    Session session =
        connection.createSession(transacted ? Session.SESSION_TRANSACTED : Session.AUTO_ACKNOWLEDGE);
    MessageConsumer input = session.createConsumer(session.createQueue(System.getenv("INPUT_QUEUE")));
    MessageProducer output = session.createProducer(session.createQueue(System.getenv("OUTPUT_QUEUE")));
    connection.start();
    // It gives null once the consumer has been closed.
    for (Message message; (message = input.receive()) != null; ) {
      if (DEFECT.equals("commit-early")) {
        session.commit();
      }
      try {
        String order = message.getBody(String.class);
        charge(order);
        output.send(session.createTextMessage(order));
      } catch (IOException error) {
        System.err.println("failed: " + error);
        if (transacted && !DEFECT.equals("swallow-errors")) {
          session.rollback();
          continue;
        }
      }
      if (transacted) {
        session.commit();
      }
    }
  }

  static void charge(String order) throws IOException {
    var call = (HttpURLConnection) URI.create(System.getenv("STUB_URL") + "/charge").toURL().openConnection();
    call.setDoOutput(true);
    try (OutputStream request = call.getOutputStream()) {
      request.write(order.getBytes(StandardCharsets.UTF_8));
    }
    // It throws on an error's status.
    try (InputStream answer = call.getInputStream()) {
      answer.readAllBytes();
    }
  }
}
