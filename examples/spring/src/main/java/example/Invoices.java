package example;

import org.springframework.amqp.core.BindingBuilder;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.QueueBuilder;
import org.springframework.amqp.core.TopicExchange;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.support.converter.Jackson2JsonMessageConverter;
import org.springframework.amqp.support.converter.MessageConverter;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.stereotype.Component;

/** Issues an invoice for each sale. DEFECT=wrong-key announces it under a key that nobody binds. */
@SpringBootApplication
public class Invoices {
  public record Sale(String saleId) {}

  public record Invoice(String saleId, String number) {}

  public static void main(String[] arguments) {
    SpringApplication.run(Invoices.class, arguments);
  }

  @Bean
  MessageConverter json() {
    return new Jackson2JsonMessageConverter();
  }

  @Bean
  Declarables topology() {
    var sales = new TopicExchange("sales");
    var failed = QueueBuilder.durable("invoices.failed").build();
    var input =
        QueueBuilder.durable("invoices")
            .deadLetterExchange("")
            .deadLetterRoutingKey(failed.getName())
            .build();
    var binding = BindingBuilder.bind(input).to(sales).with("sale.closed");
    return new Declarables(sales, new TopicExchange("billing"), failed, input, binding);
  }

  @Component
  static class Listener {
    private static final String KEY =
        "wrong-key".equals(System.getenv("DEFECT")) ? "invoices.issued" : "invoice.issued";

    private final RabbitTemplate rabbit;

    Listener(RabbitTemplate rabbit) {
      this.rabbit = rabbit;
    }

    /** The container acks when this returns, which is after the broker has the invoice. */
    @RabbitListener(queues = "invoices")
    void issue(Sale sale) {
      rabbit.invoke(
          channel -> {
            channel.convertAndSend("billing", KEY, new Invoice(sale.saleId(), "2-" + sale.saleId()));
            channel.waitForConfirmsOrDie(10_000);
            return null;
          });
    }
  }
}
