subgate_add_test(net LINK subgate_net)
