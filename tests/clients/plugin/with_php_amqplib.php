<?php
// Delays a message with the plugin, and prints after how many milliseconds it arrived.

require '/usr/share/php/PhpAmqpLib/autoload.php';

use PhpAmqpLib\Connection\AMQPStreamConnection;
use PhpAmqpLib\Message\AMQPMessage;
use PhpAmqpLib\Wire\AMQPTable;

$url = parse_url(getenv('AMQP_URL'));
$vhost = rawurldecode(substr($url['path'], 1));
$connection = new AMQPStreamConnection(
    $url['host'],
    $url['port'],
    $url['user'],
    $url['pass'],
    $vhost,
    connection_timeout: 60,
    read_write_timeout: 60
);
$channel = $connection->channel();
$arguments = new AMQPTable(['x-delayed-type' => 'fanout']);
$channel->exchange_declare('reminders', 'x-delayed-message', durable: true, arguments: $arguments);
$channel->queue_declare('emails', durable: true);
$channel->queue_bind('emails', 'reminders');

$startedAt = hrtime(true);
$properties = ['application_headers' => new AMQPTable(['x-delay' => 1000])];
$channel->basic_publish(new AMQPMessage('hello', $properties), 'reminders');
$exchange = null;
$channel->basic_consume('emails', no_ack: true, callback: function ($message) use (&$exchange) {
    $exchange = $message->getExchange();
});
while ($exchange === null) {
    $channel->wait();
}
echo (hrtime(true) - $startedAt) / 1e6, "\n";
$connection->close();
exit($exchange === 'reminders' ? 0 : 1);
