subgate_add_test(bridge LINK subgate_bridge)
