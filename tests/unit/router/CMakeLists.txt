subgate_add_test(router LINK subgate_router)
