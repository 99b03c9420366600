subgate_add_test(http LINK subgate_http)
