import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.ConnectionFactory;
import java.util.Map;
import java.util.concurrent.CompletableFuture;

/** Delays a message with the plugin, and prints after how many milliseconds it arrived. */
public class WithJavaClient {
  public static void main(String[] arguments) throws Exception {
    var factory = new ConnectionFactory();
    factory.setUri(System.getenv("AMQP_URL"));
    try (var connection = factory.newConnection()) {
      var channel = connection.createChannel();
      channel.exchangeDeclare(
          "reminders", "x-delayed-message", true, false, Map.of("x-delayed-type", "direct"));
      channel.queueDeclare("emails", true, false, false, null);
      channel.queueBind("emails", "reminders", "email");
      var exchange = new CompletableFuture<String>();
      channel.basicConsume(
          "emails",
          true,
          (tag, delivery) -> exchange.complete(delivery.getEnvelope().getExchange()),
          tag -> {});

      long startedAt = System.nanoTime();
      var properties = new AMQP.BasicProperties.Builder().headers(Map.of("x-delay", 1000)).build();
      channel.basicPublish("reminders", "email", properties, "hello".getBytes());
      if (!exchange.get().equals("reminders")) {
        throw new AssertionError("the message names the exchange " + exchange.get());
      }
      System.out.println((System.nanoTime() - startedAt) / 1e6);
    }
  }
}
