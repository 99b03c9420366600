subgate_add_test(config LINK subgate_config)
