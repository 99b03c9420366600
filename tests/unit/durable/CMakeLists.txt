subgate_add_test(durable LINK subgate_durable)
