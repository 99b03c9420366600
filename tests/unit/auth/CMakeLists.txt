subgate_add_test(auth LINK subgate_auth subgate_embedded)
