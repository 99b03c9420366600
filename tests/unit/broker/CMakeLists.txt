subgate_add_test(broker LINK subgate_broker)
