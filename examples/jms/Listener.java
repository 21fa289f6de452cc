import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.io.IOException;

/** The same work in an auto-acknowledge listener, which leaves reconnecting to its client. */
public class Listener {
  public static void main(String[] arguments) throws JMSException, InterruptedException {
    Connection connection =
        Worker.factory(true).createConnection(System.getenv("BROKER_USER"), System.getenv("BROKER_PASSWORD"));
    Session session = connection.createSession(Session.AUTO_ACKNOWLEDGE);
    MessageProducer output = session.createProducer(session.createQueue(System.getenv("OUTPUT_QUEUE")));
    session.createConsumer(session.createQueue(System.getenv("INPUT_QUEUE"))).setMessageListener(message -> {
      try {
        String order = message.getBody(String.class);
        Worker.charge(order);
        output.send(session.createTextMessage(order));
      } catch (IOException | JMSException error) {
        // To return would be to ack.
        throw new IllegalStateException(error);
      }
    });
    connection.start();
    Thread.currentThread().join();
  }
}
