package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"os"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// Nil without TLS.
func tlsConfig() *tls.Config {
	if os.Getenv("CLIENT_CA") == "" {
		return nil
	}
	authority, err := os.ReadFile(os.Getenv("CLIENT_CA"))
	check(err)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(authority)
	if file := os.Getenv("CLIENT_PEM"); file != "" {
		own, err := tls.LoadX509KeyPair(file, file)
		check(err)
		config.Certificates = []tls.Certificate{own}
	}
	return config
}

// Nil without SASL.
func mechanism() sasl.Mechanism {
	user, password := os.Getenv("CLIENT_USER"), os.Getenv("CLIENT_PASSWORD")
	return map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: user, Pass: password}.AsMechanism(),
		"SCRAM-SHA-256": scram.Auth{User: user, Pass: password}.AsSha256Mechanism(),
		"SCRAM-SHA-512": scram.Auth{User: user, Pass: password}.AsSha512Mechanism(),
	}[os.Getenv("CLIENT_MECHANISM")]
}

func securedClient(options ...kgo.Opt) (*kgo.Client, error) {
	if config := tlsConfig(); config != nil {
		options = append(options, kgo.DialTLSConfig(config))
	}
	if chosen := mechanism(); chosen != nil {
		options = append(options, kgo.SASL(chosen))
	}
	return kgo.NewClient(options...)
}

func securedConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Net.TLS.Config = tlsConfig()
	config.Net.TLS.Enable = config.Net.TLS.Config != nil
	if chosen := mechanism(); chosen != nil {
		login := &config.Net.SASL
		login.Enable, login.Mechanism = true, sarama.SASLMechanism(chosen.Name())
		login.User, login.Password = os.Getenv("CLIENT_USER"), os.Getenv("CLIENT_PASSWORD")
		login.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{} }
	}
	return config
}

// Sarama leaves SCRAM's arithmetic to its user, so this borrows franz-go's.
type scramClient struct {
	session sasl.Session
	isDone  bool
}

func (*scramClient) Begin(_, _, _ string) error { return nil }

func (client *scramClient) Done() bool { return client.isDone }

func (client *scramClient) Step(challenge string) (string, error) {
	var token []byte
	var err error
	if client.session == nil {
		client.session, token, err = mechanism().Authenticate(context.Background(), "")
	} else {
		client.isDone, token, err = client.session.Challenge([]byte(challenge))
	}
	return string(token), err
}
