subgate_add_test(nats LINK subgate_nats LABELS external)
