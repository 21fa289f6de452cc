// A JetStream consumer on nats.go. It pulls, or with MODE=push makes a push consumer of its own.
//
// DEFECT=prefetch keeps the client's default of 500 messages, whose timers run while they wait.
package main

import (
	"bytes"
	"context"
	"errors"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Below the consumer's max_deliver, after which the server delivers a message to nobody.
const attempts = 5

var input, output, dead = os.Getenv("INPUT_QUEUE"), os.Getenv("OUTPUT_QUEUE"), os.Getenv("DEAD_QUEUE")

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func work(js jetstream.JetStream, body []byte) error {
	answer, err := http.Post(os.Getenv("STUB_URL")+"/charge", "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	answer.Body.Close()
	if answer.StatusCode >= 300 {
		return errors.New(answer.Status)
	}
	_, err = js.Publish(context.Background(), output, body)
	return err
}

func handle(js jetstream.JetStream, message jetstream.Msg) error {
	done := make(chan error)
	go func() { done <- work(js, message.Data()) }()
	for {
		select {
		case <-time.After(500 * time.Millisecond):
			_ = message.InProgress()
		case err := <-done:
			if err == nil {
				return message.Ack()
			}
			if must(message.Metadata()).NumDelivered < attempts {
				return message.NakWithDelay(200 * time.Millisecond)
			}
			if _, err := js.Publish(context.Background(), dead, message.Data()); err != nil {
				return err
			}
			return message.Term()
		}
	}
}

func main() {
	// A push consumer sends nothing while it waits, so only a ping shows it a dead link.
	connection := must(nats.Connect(os.Getenv("BROKER_URL"),
		nats.MaxReconnects(-1), nats.ReconnectWait(250*time.Millisecond), nats.PingInterval(2*time.Second)))
	js, ctx, group := must(jetstream.New(connection)), context.Background(), os.Getenv("INPUT_GROUP")
	onMessage := func(message jetstream.Msg) {
		if err := handle(js, message); err != nil {
			log.Print(err)
		}
	}

	switch {
	case os.Getenv("MODE") == "push":
		for _, name := range []string{input, output, dead} {
			must(js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{name}}))
		}
		config := jetstream.ConsumerConfig{
			Durable: group, DeliverSubject: "push." + input, DeliverGroup: group,
			AckWait: 3 * time.Second, MaxAckPending: 1,
		}
		must(must(js.CreateOrUpdatePushConsumer(ctx, input, config)).Consume(onMessage))
	case os.Getenv("DEFECT") == "prefetch":
		must(must(js.Consumer(ctx, input, group)).Consume(onMessage))
	default:
		// The timer runs from delivery, so ask for a message only when there is time for it.
		consumer := must(js.Consumer(ctx, input, group))
		for {
			if message, err := consumer.Next(jetstream.FetchMaxWait(2 * time.Second)); err == nil {
				onMessage(message)
			} else if !errors.Is(err, nats.ErrTimeout) {
				time.Sleep(200 * time.Millisecond)
			}
		}
	}
	select {}
}
