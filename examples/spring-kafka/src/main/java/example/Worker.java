package example;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.Map;
import org.apache.kafka.common.TopicPartition;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.util.backoff.FixedBackOff;

/** A Kafka consumer on Spring Kafka. The container commits once the listener has returned. */
@SpringBootApplication
public class Worker {
  private final ObjectMapper json = new ObjectMapper();
  private final KafkaTemplate<String, String> kafka;

  Worker(KafkaTemplate<String, String> kafka) {
    this.kafka = kafka;
  }

  @KafkaListener(topics = "${INPUT_QUEUE}")
  void work(String job) throws Exception {
    String result = json.writeValueAsString(Map.of("done", json.readTree(job).get("id")));
    // Without get(), the commit could outrun the result.
    kafka.send(System.getenv("OUTPUT_QUEUE"), result).get();
  }

  /** The default handler skips a record after ten failures, and keeps it nowhere. */
  @Bean
  DefaultErrorHandler errorHandler() {
    TopicPartition dead = new TopicPartition(System.getenv("DEAD_QUEUE"), -1);
    var recoverer = new DeadLetterPublishingRecoverer(kafka, (record, error) -> dead);
    return new DefaultErrorHandler(recoverer, new FixedBackOff(200, 9));
  }

  public static void main(String[] arguments) {
    SpringApplication.run(Worker.class, arguments);
  }
}
